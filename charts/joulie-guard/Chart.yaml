apiVersion: v2
name: joulie-guard
description: Taints a node while it is overloaded, so that new pods go elsewhere.
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [load, pressure, scheduling, taint]
