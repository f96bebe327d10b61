"""The controller's environment variables."""

import socket
from dataclasses import dataclass

from joulie.api.energy import CarbonKind
from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.config.settings import Address, boolean, group, listen_address, number, setting
from joulie.control.energy.savings import SavingSettings
from joulie.control.energy.settings import AccountSettings, Lever
from joulie.control.energy.tariff import RateSettings
from joulie.control.readings import PowerSourceInfo, SourceNames
from joulie.control.registry import DEFAULT_POLICY, POLICIES, PolicyEntry, parse_policy
from joulie.control.settings import PlanSettings
from joulie.control.status import LONGEST_MEASURING_INTERVAL
from joulie.controller.energy.settings import StoreSettings
from joulie.controller.forecasts.settings import ForecastSettings
from joulie.controller.input_settings import (
    FacilitySettings,
    HostPowerSettings,
    NodePowerSettings,
    WorkloadSeriesSettings,
)
from joulie.kube.throttle import RateLimit
from joulie.telemetry.prometheus import PrometheusSettings


@dataclass(frozen=True)
class Settings:
    """Everything that the controller reads from its environment."""

    metrics_address: Address = setting(
        "METRICS_ADDR", ":8081", listen_address, "Where to serve metrics and probes."
    )
    leader_elect: bool = setting(
        "LEADER_ELECT",
        "false",
        boolean,
        "Measure and write only while holding the Lease `joulie-controller-manager`.",
    )
    own_node: str = setting(
        "NODE_NAME",
        "",
        lambda name: name or socket.gethostname().lower(),
        "The node that it runs on, which never sleeps. Unset: the host name.",
    )
    rate_limit: RateLimit = group(RateLimit)
    budget_qps: float = setting(
        "BUDGET_QPS",
        "1000",
        number(above=0),
        "Ceilings written in a second, apart from `KUBE_CLIENT_QPS`.",
    )
    policy: PolicyEntry = setting(
        "POLICY_TYPE",
        DEFAULT_POLICY,
        parse_policy,
        f"How nodes are planned: {', '.join(f'`{name}`' for name in POLICIES)}.",
    )
    planning: PlanSettings = group(PlanSettings)
    prometheus: PrometheusSettings = group(PrometheusSettings)
    node_power: NodePowerSettings = group(NodePowerSettings)
    host_power: HostPowerSettings = group(HostPowerSettings)
    facility: FacilitySettings = group(FacilitySettings)
    workload_series: WorkloadSeriesSettings = group(WorkloadSeriesSettings)
    accounts: AccountSettings = group(AccountSettings)
    rates: RateSettings = group(RateSettings)
    account_store: StoreSettings = group(StoreSettings)
    forecasts: ForecastSettings = group(ForecastSettings)

    def __post_init__(self) -> None:
        rates, facility = self.rates, self.facility
        has_address = facility.address or self.prometheus.address
        if (rates.price_query or rates.pue_query) and not has_address:
            raise InputError("ENERGY_PRICE_QUERY and ENERGY_PUE_QUERY need PROMETHEUS_ADDRESS")
        self._check_forecasts()
        if not rates.carbon_kind or rates.carbon_g is not None or self.carbon_from_forecast:
            return
        if not self.reads_carbon:
            raise InputError(
                "ENERGY_CARBON_KIND needs ENERGY_CARBON_INTENSITY, CARBON_FORECAST, or else "
                "FACILITY_CARBON_INTENSITY_QUERY with ENABLE_FACILITY_METRICS=true"
            )
        if (rates.carbon_kind == "marginal") != (facility.carbon_signal == "marginal"):
            raise InputError(
                f"ENERGY_CARBON_KIND={rates.carbon_kind} contradicts "
                f"FACILITY_CARBON_INTENSITY_SIGNAL={facility.carbon_signal}; correct one of them"
            )

    def _check_forecasts(self) -> None:
        price, carbon, currency = self.forecasts.price, self.forecasts.carbon, self.rates.currency
        if price and not currency:
            raise InputError("PRICE_FORECAST needs ENERGY_CURRENCY, such as EUR or USD")
        if price and price.kind == "energy-charts" and currency != "EUR":
            raise InputError(
                f"Energy-Charts gives prices in EUR, but ENERGY_CURRENCY is {currency}; "
                "change that or PRICE_FORECAST"
            )
        is_average = carbon and carbon.kind == "carbon-intensity-gb"
        if is_average and self.carbon_from_forecast and self.carbon_kind != "location-based":
            raise InputError(
                f"ENERGY_CARBON_KIND={self.carbon_kind} contradicts carbon-intensity-gb, "
                "which is location-based; unset it"
            )

    @property
    def price_from_forecast(self) -> bool:
        """Whether the accounts take the price from its forecast, for want of another."""
        return bool(self.forecasts.price) and not self.rates.has_price

    @property
    def carbon_from_forecast(self) -> bool:
        """Whether the accounts take the carbon intensity from its forecast, for want of another."""
        return bool(self.forecasts.carbon) and self.rates.carbon_g is None and not self.reads_carbon

    @property
    def reads_carbon(self) -> bool:
        """Whether the accounts take the carbon intensity from the facility's query."""
        facility = self.facility
        return self.rates.carbon_g is None and facility.enabled and bool(facility.carbon_intensity)

    @property
    def carbon_kind(self) -> CarbonKind | None:
        """The kind of the accounts' carbon intensity; `None` if they have none."""
        if self.carbon_from_forecast:
            return self.rates.carbon_kind or "location-based"
        if self.rates.carbon_kind or not self.reads_carbon:
            return self.rates.carbon_kind
        return "marginal" if self.facility.carbon_signal == "marginal" else "location-based"

    @property
    def namespace(self) -> str:
        """The namespace of the Lease and the BMC Secrets."""
        return self.planning.nodes.own_namespace

    @property
    def steers(self) -> bool:
        """Whether standby is on, under a policy that has it."""
        return self.policy.steers(self.planning.adaptive)

    @property
    def sleeps(self) -> bool:
        """Whether sleep is on, under a policy that has it."""
        return self.policy.sleeps(self.planning.adaptive)

    @property
    def consolidates(self) -> bool:
        """Whether consolidation or its dry run is on, under a policy that has it."""
        return self.policy.consolidates(self.planning.adaptive)

    @property
    def levers(self) -> frozenset[Lever]:
        """What the estimate of the saving credits to Joulie."""
        if self.accounts.levers is not None:
            return self.accounts.levers
        evicts = self.consolidates and not self.planning.adaptive.consolidation.dry_run
        switches: dict[Lever, bool] = {
            "limits": True,
            "sleep": self.sleeps,
            "placement": self.steers or evicts,
            "consolidation": evicts,
        }
        return frozenset(lever for lever, is_on in switches.items() if is_on)

    @property
    def saving(self) -> SavingSettings:
        """How the saving is estimated."""
        adaptive = self.planning if self.policy.policy.measures else None
        return SavingSettings(self.levers, self.accounts.what_if, adaptive)

    @property
    def reading_window(self) -> Seconds:
        """The time over which a reading of node power is a mean."""
        rated = self.node_power.source == "prometheus"
        return self.prometheus.window_seconds if rated else self.measuring_interval

    @property
    def usage_interval(self) -> Seconds:
        """The time between two readings of what the pods use."""
        return 2 * self.measuring_interval

    @property
    def measuring_interval(self) -> Seconds:
        """The time between two measurements of node power."""
        return min(self.planning.interval, LONGEST_MEASURING_INTERVAL)

    def power_source(self, names: SourceNames) -> PowerSourceInfo:
        """What the readings of node power mean. Those from Prometheus are means over a window."""
        rated = self.node_power.source == "prometheus"
        lag_s = self.prometheus.window_seconds + self.measuring_interval if rated else 0.0
        window_s = self.reading_window
        host_window_s = self.measuring_interval if self.host_power.bmc else window_s
        return PowerSourceInfo(
            names, self.node_power.scope == "host", lag_s, window_s, host_window_s
        )
