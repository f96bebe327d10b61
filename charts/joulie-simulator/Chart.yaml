apiVersion: v2
name: joulie-simulator
description: Stands in for the hardware of fake nodes, so that Joulie can be tried without any.
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [energy, gpu, kwok, simulation]
