from joulie.sim.simulator import files
from joulie.sim.simulator.files import LogFile, SnapshotFile


async def test_a_full_log_is_set_aside_and_the_next_has_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LOG_BYTES", 10)
    file = LogFile(tmp_path / "new" / "log", header=b"h\n")
    for line in (b"one", b"two", b"six"):
        file.add(line)
        await file.flush()
    assert (tmp_path / "new/log.1").read_text() == "h\none\ntwo\n"
    assert file.path.read_text() == "h\nsix\n"


async def test_a_link_is_never_written_through(tmp_path, caplog):
    (precious := tmp_path / "precious").write_text("kept")
    for name in ("log", "snapshot"):
        (tmp_path / name).symlink_to(precious)
    file = LogFile(tmp_path / "log")
    for _ in range(2):
        file.add(b"line")
        await file.flush()
    await SnapshotFile(tmp_path / "snapshot").save(b"{}")
    assert (precious.read_text(), (tmp_path / "snapshot").read_text()) == ("kept", "{}")
    assert caplog.text.count("cannot write") == 1
