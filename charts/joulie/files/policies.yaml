# Generated from the code by `make generate`.
static_partition:
  sleeps: false
  steers: false
  consolidates: false
  measures: false
  extenderWeight: 1
queue_aware_v1:
  sleeps: false
  steers: false
  consolidates: false
  measures: false
  extenderWeight: 1
rule_swap_v1:
  sleeps: false
  steers: false
  consolidates: false
  measures: false
  extenderWeight: 1
adaptive:
  sleeps: true
  steers: true
  consolidates: true
  measures: true
  extenderWeight: 10
