"""EnergyAccounts with round figures, for the plugin to read."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from joulie.api.times import format_time

ACCOUNTS = "/apis/joulie.io/v1alpha1/energyaccounts"
ZONE = "Europe/Berlin"
PUE = 1.5


def account(day, rows, idle, *, by="namespace", price=0.2, grams=400, hours=None, **more):
    """`rows` and `idle` are in kWh. `more` replaces the spec's fields, but adds to its terms."""

    def charge(kwh, name=""):
        cost, carbon = kwh * PUE * (price or 0), kwh * PUE * (grams or 0) / 1000
        return {"name": name, "kWh": kwh, "cost": cost, "carbonKg": carbon}

    terms = {"timeZone": ZONE, "currency": "EUR", "carbonKind": "location-based"}
    terms |= more.pop("terms", {})
    start, end = (
        datetime.combine(each, time(), ZoneInfo(terms["timeZone"])).timestamp()
        for each in (day, day + timedelta(1))
    )
    since, through = (start + 3600 * hour for hour in hours) if hours else (start, end)
    total, saved = sum(rows.values()) + idle * (by != "node"), more.pop("saved", 30)
    spec = {
        "day": str(day),
        "by": by,
        "since": format_time(since),
        "through": format_time(through),
        "terms": terms,
        "total": charge(total),
        "idle": charge(idle),
        "facilityKWh": total * PUE,
        "coverage": {
            "nodeHours": 100,
            "estimatedKWh": total / 4,
            "byRequestsKWh": total / 10,
            "unpricedKWh": total * (price is None),
            "noCarbonKWh": total * (grams is None),
        }
        | more.pop("coverage", {}),
        "saved": {
            "baselineKWh": total * PUE + saved * (not terms.get("whatIf")),
            "sleepKWh": saved / 2,
            "limitsKWh": saved * 0.4,
            "placementKWh": saved / 10,
            "lowKWh": saved - abs(saved) / 3,
            "highKWh": saved + abs(saved) / 2,
            "cost": saved * (price or 0),
            "carbonKg": saved * (grams or 0) / 1000,
        },
        "rows": [charge(kwh, name) for name, kwh in rows.items()],
        "teams": [charge(kwh, name) for name, kwh in more.pop("teams", {}).items()],
    }
    labels = {"joulie.io/day": f"{day:%Y%m%d}", "joulie.io/by": by}
    return {
        "apiVersion": "joulie.io/v1alpha1",
        "kind": "EnergyAccount",
        "metadata": {"generateName": f"{day}-{by}-", "labels": labels},
        "spec": spec | more,
    }
