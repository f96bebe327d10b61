"""The oddities of real BMCs that the simulated ones can show."""

from enum import StrEnum

from joulie.api.errors import suggestion
from joulie.api.text import quoted
from joulie.config.settings import comma_list


class Quirk(StrEnum):
    """The words of `SIM_REDFISH_QUIRKS`."""

    FACTORY_CERTIFICATE = "factory-certificate"
    """Makes up a certificate for `testhost` at each start, from an issuer that it does not serve.
    It needs no certificate files, but does need the package's `sandbox` extra.
    """
    OLD_CIPHERS = "old-ciphers"
    """Offers only TLS 1.2 with AES-CBC and HMAC-SHA1, and with an RSA key only RSA key exchange."""
    ODD_POWER_STATE = "odd-power-state"
    """Answers every second read of a node that is off with a wrong, null or missing `PowerState`.
    """
    NO_POWER_STATE = "no-power-state"
    """Never gives a `PowerState`."""
    SWAPPED_UUID = "swapped-uuid"
    """Swaps the bytes of the UUID's first three fields."""
    NO_UUID = "no-uuid"
    """Gives a firmware placeholder as the UUID."""
    FINAL_SLASH = "final-slash"
    """Redirects a URL without a final slash, with 308."""
    ACTION_INFO = "action-info"
    """Lists the reset types only behind `@Redfish.ActionInfo`."""
    NO_GRACEFUL_SHUTDOWN = "no-graceful-shutdown"
    """Does not offer `GracefulShutdown`."""
    IGNORED_SHUTDOWN = "ignored-shutdown"
    """Accepts `GracefulShutdown`, but leaves the node on."""
    LOCKOUT = "lockout"
    """Answers 401 for a minute after three wrong passwords in a row."""
    READ_ONLY_ACCOUNT = "read-only-account"
    """Answers 403 to a reset."""
    NO_KEEP_ALIVE = "no-keep-alive"
    """Answers 500 to a second request on one connection."""
    ODATA_VERSION = "odata-version"
    """Answers 412 without the header `OData-Version: 4.0`."""
    OLD_POWER_RESOURCE = "old-power-resource"
    """Gives the power in `/Chassis/{node}/Power`, and has no EnvironmentMetrics."""


def parse_quirks(text: str) -> frozenset[Quirk]:
    """Parse quirks with commas between."""
    words = comma_list(text.lower())
    for word in words:
        if word not in set(Quirk):
            raise ValueError(f"{quoted(word)} is no quirk; {suggestion(word, map(str, Quirk))}")
    return frozenset(map(Quirk, words))
