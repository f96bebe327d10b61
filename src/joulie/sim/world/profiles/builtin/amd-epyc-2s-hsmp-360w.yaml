schemaVersion: 1
name: amd-epyc-2s-hsmp-360w
extends: amd-epyc-2s-hsmp
description: Two EPYC 9655 that the BIOS has set to 360 W of a possible 400 W.
hsmp:
  capDefaultUW: {v: 360000000, src: "assumed:a setting in the BIOS"}
