"""Builds the images with `make image`, on a Debian base, so that no image registry is needed."""

import ssl
import tomllib
from functools import partial
from pathlib import Path

from tests.e2e import commands, debian

REPOSITORY = Path(__file__).parents[2]
VERSION = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
FULL, NODE = "localhost/joulie-py", "localhost/joulie-py-node"
BUSYBOX = "localhost/busybox:e2e"  # the pause container, and the pods that are not Joulie's
_BASE = "localhost/joulie-base"


def build(directory, root):
    """Build every image with a storage of its own, and save each in the guests' `/images`."""
    config = directory / "storage.conf"
    config.write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{directory}/storage"\n'
        f'runroot = "{directory}/storage-run"\n'
    )
    run = partial(commands.run, directory, CONTAINERS_STORAGE_CONF=str(config))

    def from_scratch(image, source, target, *settings):
        run("buildah", "from", "--name=draft", "scratch")
        run("buildah", "add", "draft", source, target)
        run("buildah", "config", "--env=PATH=/usr/local/bin:/usr/bin:/bin", *settings, "draft")
        run("buildah", "commit", "--rm", "draft", image)

    from_scratch(_BASE, debian.tarball(directory, debian.BASE), "/")
    sleep = '--entrypoint=["/bin/busybox", "sleep", "inf"]'
    from_scratch(BUSYBOX, root / "bin/busybox", "/bin/busybox", sleep)
    # pip must trust what this machine trusts, in case its index is a private one.
    authorities = f"{ssl.get_default_verify_paths().cafile}:/etc/ssl/certs/ca-certificates.crt:ro"
    options = f"--isolation chroot --pull-never --build-arg BASE={_BASE} --volume {authorities}"
    variables = [f"IMAGE={FULL}", "BUILDER=buildah", f"IMAGE_BUILD_ARGS={options}"]
    run("make", "-C", REPOSITORY, "image", *variables)

    (root / "images").mkdir()
    images = {"full": f"{FULL}:{VERSION}", "node": f"{NODE}:{VERSION}", "busybox": BUSYBOX}
    for name, image in images.items():
        run("buildah", "push", image, f"docker-archive:{root}/images/{name}.tar:{image}")
