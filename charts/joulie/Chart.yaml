apiVersion: v2
name: joulie
description: Cuts a Kubernetes cluster's energy without slowing the work that must stay fast.
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [energy, power, scheduling]
