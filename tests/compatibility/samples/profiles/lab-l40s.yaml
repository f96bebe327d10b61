schemaVersion: 1
name: lab-l40s
description: Two L40S cards, with a measured idle draw and cap curve.
extends: nvidia-l40s-4gpu
sources:
  meter: {kind: measured, ref: an idle node, note: The mean of one hour.}
node:
  reserved: {src: "assumed:the kubelet's settings", cpu: 500m, memory: 1Gi}
  taints: []
gpus:
  count: {v: 2, src: "assumed:as ordered"}
physics:
  cpu: {src: "measured:meter#packages", idlePkgW: 48}
  gpu:
    idleW: {v: 30, src: "measured:meter"}
    capCurve: {src: "derived:meter", a: 0.8, b: 1.5}
