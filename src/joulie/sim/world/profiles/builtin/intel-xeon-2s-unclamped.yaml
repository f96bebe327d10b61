schemaVersion: 1
name: intel-xeon-2s-unclamped
extends: intel-xeon-2s-rapl
description: Two Xeon Platinum 8260 whose firmware leaves RAPL's limits enabled but unclamped.
powercap:
  clamped: {v: false, src: "assumed:firmware may leave the clamp bit clear"}
