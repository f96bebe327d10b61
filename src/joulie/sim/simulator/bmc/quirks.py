"""The oddities of real BMCs that the simulated ones can show."""

from enum import StrEnum

from joulie.api.errors import suggestion
from joulie.api.text import quoted
from joulie.config.settings import comma_list


class Quirk(StrEnum):
    """The words of `SIM_REDFISH_QUIRKS`."""

    FACTORY_CERTIFICATE = "factory-certificate"
    OLD_CIPHERS = "old-ciphers"
    ODD_POWER_STATE = "odd-power-state"
    NO_POWER_STATE = "no-power-state"
    SWAPPED_UUID = "swapped-uuid"
    NO_UUID = "no-uuid"
    FINAL_SLASH = "final-slash"
    ACTION_INFO = "action-info"
    NO_GRACEFUL_SHUTDOWN = "no-graceful-shutdown"
    IGNORED_SHUTDOWN = "ignored-shutdown"
    LOCKOUT = "lockout"
    READ_ONLY_ACCOUNT = "read-only-account"
    NO_KEEP_ALIVE = "no-keep-alive"
    ODATA_VERSION = "odata-version"
    OLD_POWER_RESOURCE = "old-power-resource"


def parse_quirks(text: str) -> frozenset[Quirk]:
    """Parse quirks with commas between."""
    words = comma_list(text.lower())
    for word in words:
        if word not in set(Quirk):
            raise ValueError(f"{quoted(word)} is no quirk; {suggestion(word, map(str, Quirk))}")
    return frozenset(map(Quirk, words))
