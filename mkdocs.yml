site_name: Joulie for Python
site_description: Cuts a Kubernetes cluster's energy without slowing the work that must stay fast.
site_dir: out/site

# Any warning fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site fetches nothing from other hosts. A web font would, and so would `repo_url`.
theme:
  name: material
  font: false
  icon:
    logo: material/lightning-bolt
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.top
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      accent: teal
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      accent: teal
      toggle: {icon: material/weather-sunny, name: Switch to light mode}
extra_css: [stylesheets/tables.css]
hooks: [tools/site_hooks.py]

plugins:
  - search:
      # Also at `.` and `/`, so that `maxSlowdown` finds `policy.adaptive.maxSlowdown`.
      separator: '[\s\-,:;=/\[\](){}"`]+|\.(?!\d)'

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Get started:
          - guides/predict.md
          - guides/check-hardware.md
          - guides/install.md
          - guides/platforms.md
          - guides/pilot.md
      - Save energy:
          - guides/services.md
          - guides/latency.md
          - guides/sleep.md
          - guides/deferral.md
          - guides/monthly-bill.md
      - Stay within limits:
          - guides/rack-budget.md
          - guides/grid-event.md
          - guides/guard.md
      - Operate:
          - guides/monitoring.md
          - guides/troubleshooting.md
          - guides/upgrade.md
          - guides/upstream.md
          - guides/uninstall.md
  - Concepts:
      - concepts/index.md
      - concepts/policies.md
      - concepts/slowdown.md
      - concepts/placement.md
      - concepts/sleep.md
      - concepts/budgets.md
      - concepts/shedding.md
      - concepts/energy.md
      - concepts/controller.md
      - concepts/agent.md
      - concepts/hardware.md
      - concepts/trust.md
      - concepts/glossary.md
  - Reference:
      - reference/commands.md
      - reference/plugin.md
      - reference/plugin-json.md
      - reference/values.md
      - reference/settings.md
      - reference/crds.md
      - reference/labels.md
      - reference/metrics.md
      - reference/alerts.md
      - reference/files.md
      - reference/formats.md
      - compatibility.md
  - Results: results.md
  - What has been tried: status.md
  - Simulator:
      - simulator/index.md
      - simulator/replay.md
      - simulator/inputs.md
      - simulator/physics.md
      - simulator/sandbox.md
      - simulator/emulator.md
      - simulator/service.md
  - Contributing:
      - contributing/index.md
      - contributing/architecture.md
      - contributing/faults.md
