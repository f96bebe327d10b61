# The builtin hardware catalogue. Its models are in catalog_cpus.csv and catalog_gpus.csv.
# docs/concepts/hardware.md explains the three files, and which figures are assumed.
catalogVersion: v1
extends: builtin # so that an edited copy of this file serves as a site's catalogue

curves:
  # A fully busy GPU under a clock ceiling: percent of the top clock, speed, power above idle.
  gpuClock: [[60, 0.649, 0.427], [70, 0.75, 0.498], [75, 0.802, 0.534], [80, 0.851, 0.6],
    [85, 0.899, 0.688], [90, 0.945, 0.802], [95, 0.984, 0.937], [100, 1, 1]]
  # Under a power cap a GPU loses a * (1 - cap / draw) ^ b of its speed.
  gpuCap: [1.6, 1.54]
  # A CPU's power above its static draw is its clock to this power.
  cpuPowerExponent: 1.735
  # For a CPU without a curve of its own.
  cpuPowerByLoad: [0.13, 0.3, 0.35, 0.39, 0.43, 0.48, 0.55, 0.61, 0.66, 0.71, 0.76]

# Optional, for power budgets: the most that a server of the listed models draws beside its
# processors. Board and cards, memory, and a share of the processors' rating for fans and power
# supply loss. All are assumed, and none allows for drives.
host: {perSocketW: 10, perGpuW: 30, perGiBW: 0.13, shareOfProcessors: 0.14}

# What the column `sources` refers to. It vouches for all figures but those under `assumed`.
sources:
  ampere: github.com/felixsteinke/cpu-spec-dataset, dataset/ampere-cpus.csv
  ark: github.com/toUpperCase78/intel-processors, intel_xeon_processors_v1_8.csv
  boavizta: the package boaviztapi 2.5.0, data/crowdsourcing/cpu_specs.csv
  codecarbon: the package codecarbon 3.3.3, data/hardware/cpu_power.csv
  gpu-datasheet: github.com/astroC86/gpu-datasheet, README.md
  gpu-resources: github.com/lijun99/GPU-Resources, NVIDIA_GPU_SM.md
  gpu-specs: github.com/winston-zhang-orz/gpu-specs, specs.md
  llm-prof: github.com/citsjtu2020/LLM-Prof, hardware_spec.md
  mi350-news: github.com/vasudev-gm/vasudev-gm.github.io, source/_posts/AMD-MI350-GPUs-288GB-HBM3E-1400W.md
  ml-engineering: github.com/stas00/ml-engineering, compute/accelerator/README.md at b9e29720
  quattor: github.com/quattor/template-library-standard, hardware/cpu/

# Figures that the tables have no column for.
cpuModels:
  AMD_EPYC_9654:
    efficiency: {powerByLoad: [0.11, 0.27, 0.32, 0.37, 0.42, 0.45, 0.49, 0.56, 0.65, 0.79, 0.93]}
  AMD_EPYC_9655:
    efficiency: {powerByLoad: [0.09, 0.26, 0.32, 0.38, 0.44, 0.49, 0.54, 0.59, 0.64, 0.69, 0.77]}
  AMD_EPYC_9965:
    efficiency: {powerByLoad: [0.1, 0.2, 0.24, 0.28, 0.33, 0.37, 0.41, 0.44, 0.48, 0.54, 0.66]}
gpuModels:
  NVIDIA_A100_SXM_40GB: {formerKey: NVIDIA_A100}

# An unknown processor is estimated by a model of its generation: the `typical` one, unless another
# is nearer to what the node reports. `names` is a regular expression for the normalised name, and
# the first that matches decides. `ids` has NFD's family, or 0 for any, and a range of its model
# ids. Those are the Linux kernel's; on Arm they are the part number and the revision.
# Every `workPerClock` is assumed. `usual` generations are tried if only the vendor is known.
cpuGenerations:
  broadwell: {vendor: intel, typical: INTEL_XEON_E5_2680_V4, workPerClock: 0.9,
    names: '\be[57] [1248]\d{3}|broadwell|haswell|(ivy|sandy) ?bridge',
    ids: [[6, 45, 45], [6, 62, 63], [6, 79, 79], [6, 86, 86]],
    powerByLoad: &xeon2nd [0.06, 0.2, 0.25, 0.3, 0.35, 0.41, 0.47, 0.55, 0.63, 0.74, 0.85]}
  skylake: {vendor: intel, typical: INTEL_XEON_GOLD_6148, workPerClock: 1, powerByLoad: *xeon2nd,
    names: 'xeon.* [34568]1\d\d|skylake'}
  cascade-lake: {vendor: intel, typical: INTEL_XEON_GOLD_6252, workPerClock: 1,
    names: 'xeon.* ([345689]2\d\d|[568]3\d\dh)|(cascade|cooper) ?lake', ids: [[6, 85, 85]],
    powerByLoad: *xeon2nd}
  ice-lake: {vendor: intel, typical: INTEL_XEON_GOLD_6338, workPerClock: 1.15, usual: true,
    names: 'xeon.* [4568]3\d\d|ice ?lake', ids: [[6, 106, 106], [6, 108, 108]],
    powerByLoad: &xeon3rd [0.16, 0.27, 0.32, 0.36, 0.4, 0.45, 0.51, 0.59, 0.68, 0.81, 0.92]}
  milan: {vendor: amd, typical: AMD_EPYC_7763, workPerClock: 1.2, usual: true,
    names: 'epyc 7\w\w3|milan', ids: [[25, 0, 15], [25, 32, 95]]}
  sapphire-rapids: {vendor: intel, typical: INTEL_XEON_PLATINUM_8468, workPerClock: 1.25,
    names: 'xeon.* [345689]4\d\d|sapphire ?rapids', ids: [[6, 143, 143]], usual: true,
    powerByLoad: *xeon3rd}
  sierra-forest: {vendor: intel, typical: INTEL_XEON_6740E, workPerClock: 1, threadsPerCore: 1,
    names: 'xeon.* 6[5-9]\d\de|sierra ?forest', ids: [[6, 175, 175], [6, 221, 221]],
    powerByLoad: *xeon3rd}
  granite-rapids: {vendor: intel, typical: INTEL_XEON_6767P, workPerClock: 1.35,
    names: 'xeon.* 6[5-9]\d\dp|granite ?rapids', ids: [[6, 173, 174], [19, 0, 255]],
    powerByLoad: *xeon3rd}
  emerald-rapids: {vendor: intel, typical: INTEL_XEON_GOLD_6530, workPerClock: 1.3, usual: true,
    names: 'xeon.* [34568]5\d\d|emerald ?rapids', ids: [[6, 207, 207]], powerByLoad: *xeon3rd}
  naples: {vendor: amd, typical: AMD_EPYC_7551, workPerClock: 0.9,
    names: 'epyc [37]\w\w1|naples', ids: [[23, 0, 47], [23, 80, 95]]}
  rome: {vendor: amd, typical: AMD_EPYC_7502, workPerClock: 1.05,
    names: 'epyc 7\w\w2|\brome\b', ids: [[23, 48, 79], [23, 96, 175]]}
  bergamo: {vendor: amd, typical: AMD_EPYC_9754, workPerClock: 1.25,
    names: 'epyc (97\d4|8\w\w4)|bergamo|siena', ids: [[25, 160, 175]]}
  genoa: {vendor: amd, typical: AMD_EPYC_9654, workPerClock: 1.35, usual: true,
    names: 'epyc [49]\w\w4|genoa', ids: [[25, 16, 31], [25, 96, 159]]}
  turin-dense: {vendor: amd, typical: AMD_EPYC_9845, workPerClock: 1.45,
    names: 'epyc 9[89]\d5', ids: [[26, 16, 31]]}
  turin: {vendor: amd, typical: AMD_EPYC_9655, workPerClock: 1.55, usual: true,
    names: 'epyc [489]\w\w[5-9]|turin', ids: [[26, 0, 15], [26, 32, 255]]}
  ampereone: {vendor: arm, typical: AMPERE_ONE_A192_32X, workPerClock: 1, threadsPerCore: 1,
    names: 'ampere ?(one|1)', ids: [[0, 0xac30, 0xac5f]]}
  neoverse-n1: {vendor: arm, typical: AMPERE_ALTRA_Q80_30, workPerClock: 0.9, threadsPerCore: 1,
    names: 'neoverse n1|altra', ids: [[0, 0xd0c0, 0xd0cf]], usual: true}
  neoverse-v1: {vendor: arm, typical: AWS_GRAVITON3, workPerClock: 1.3, threadsPerCore: 1,
    names: 'neoverse v1', ids: [[0, 0xd400, 0xd40f]]}
  neoverse-n2: {vendor: arm, typical: AZURE_COBALT_100, workPerClock: 1.15, threadsPerCore: 1,
    names: 'neoverse n[23]|yitian', ids: [[0, 0xd490, 0xd49f]]}
  neoverse-v2: {vendor: arm, typical: NVIDIA_GRACE, workPerClock: 1.45, threadsPerCore: 1,
    names: 'neoverse v[23]|graviton ?[5-9]', ids: [[0, 0xd4f0, 0xd4ff]], usual: true}

# `compute` has NVIDIA's compute capabilities. `names` is also tried on the label of the family.
gpuGenerations:
  pascal: {vendor: nvidia, typical: NVIDIA_P100, compute: ['6.0', '6.1'], names: 'pascal|\bp40?\b'}
  volta: {vendor: nvidia, typical: NVIDIA_V100, compute: ['7.0'], names: 'volta'}
  turing: {vendor: nvidia, typical: NVIDIA_T4, compute: ['7.5'],
    names: 'turing|quadro rtx|rtx 20[678]0'}
  ampere-hbm: {vendor: nvidia, typical: NVIDIA_A100, compute: ['8.0'], names: '\ba(800|100\w)\b'}
  ampere: {vendor: nvidia, typical: NVIDIA_A40, compute: ['8.6', '8.7'],
    names: 'ampere|rtx (a\d|30\d0)'}
  ada: {vendor: nvidia, typical: NVIDIA_L40S, compute: ['8.9'], names: '\bada\b|rtx 40[5-9]0|\bl2\b'}
  hopper: {vendor: nvidia, typical: NVIDIA_H100_SXM, compute: ['9.0'], names: 'hopper|\bg?h\d00'}
  blackwell-rtx: {vendor: nvidia, typical: NVIDIA_RTX_PRO_6000_BLACKWELL, compute: ['12.0', '12.1'],
    names: 'rtx (pro|50[5-9]0)'}
  blackwell: {vendor: nvidia, typical: NVIDIA_B200, compute: ['10.0', '10.3'],
    names: 'blackwell|rubin|\bg?b\d00'}
  rdna: {vendor: amd, typical: AMD_RADEON_PRO_W7900, names: 'radeon(?! instinct)|navi'}
  cdna: {vendor: amd, typical: AMD_INSTINCT_MI300X, names: 'instinct|\bmi\d\d'}
  xe: {vendor: intel, typical: INTEL_DATA_CENTER_GPU_FLEX_170, names: '\b(flex|arc)\b'}

# A GPU of which nothing but the vendor is known. The first stands in if not even that is.
usualGpus: [NVIDIA_A100, AMD_INSTINCT_MI300X, INTEL_DATA_CENTER_GPU_FLEX_170]

# Under a key or an alias of these, the range here outranks GPU_MODEL_CAPS_JSON. For other builtin
# models that variable comes first, since sites set it while the catalogue lacked them.
firmGpuRanges: [NVIDIA_P100, NVIDIA_V100, NVIDIA_T4, NVIDIA_A10, NVIDIA_A40, NVIDIA_A100,
  NVIDIA_A100_SXM_40GB, NVIDIA_L40S, NVIDIA_H100_NVL, NVIDIA_H100_SXM, AMD_INSTINCT_MI300X,
  AMD_RADEON_PRO_W7900, INTEL_DATA_CENTER_GPU_FLEX_170, INTEL_DATA_CENTER_GPU_MAX_1100,
  INTEL_DATA_CENTER_GPU_MAX_1550]

# Assumed: what Alibaba's trace calls its undisclosed models.
undisclosedGpus: {g2: NVIDIA_A10, g3: NVIDIA_A100}

# The CPUs behind the instance types of AWS, Google Cloud and Azure, by the start of the type
# in lower case. All are assumed, since a type may run on several.
instanceCpus:
  INTEL_XEON_E5_2686_V4: '(m4|r4|i3|p2|p3|t2)\.'
  INTEL_XEON_PLATINUM_8175M: 't3\.|(n1|e2)-'
  INTEL_XEON_PLATINUM_8259CL: '([mr]5[bdn]*|g4dn|i3en|d3(en)?)\.'
  INTEL_XEON_PLATINUM_8275CL: '(c5[dn]?|p4de?|inf1)\.'
  INTEL_XEON_PLATINUM_8273CL: '(a2|c2|g2)-'
  INTEL_XEON_PLATINUM_8272CL: 'standard_[def][\d-]+[dils]*_v[234]'
  INTEL_XEON_PLATINUM_8375C: '([cmr]6i[dn]*|i4i|x2ie?dn|trn1n?)\.'
  INTEL_XEON_PLATINUM_8373C: '(n2|m3)-'
  INTEL_XEON_PLATINUM_8370C: 'standard_[de][\d-]+[bdils]*_v5'
  INTEL_XEON_PLATINUM_8488C: '([cmr]7i(-flex)?|p5en)\.'
  INTEL_XEON_PLATINUM_8480C: 'standard_nd96isr_\w+_v5'
  INTEL_XEON_PLATINUM_8481C: '(a3|c3|h3|z3)-'
  INTEL_XEON_PLATINUM_8581C: '(a4|c4|n4)-'
  INTEL_XEON_PLATINUM_8573C: 'standard_[de][\d-]+[dils]*_v6'
  INTEL_XEON_6975P: '[cmr]8i[a-z-]*\.'
  AMD_EPYC_7571: '([mr]5ad?|t3a)\.'
  AMD_EPYC_7R32: '(c5ad?|g4ad|g5)\.'
  AMD_EPYC_7452: 'standard_[de][\d-]+as?_v4'
  AMD_EPYC_7V12: 'standard_(nc\d+as_t4_v3|nd96am?sr_(a100_)?v4)'
  AMD_EPYC_7V13: 'standard_nc\d+ads_a100_v4'
  AMD_EPYC_74F3: 'standard_nv\d+adm?s_a10_v5'
  AMD_EPYC_7R13: '([cmr]6a|hpc6a|g6e?|p5e?|inf2)\.'
  AMD_EPYC_7B13: '(n2d|c2d|t2d)-'
  AMD_EPYC_7763: 'standard_[de][\d-]+a[dls]*_v5'
  AMD_EPYC_9R14: '([cmr]|hpc)7a\.'
  AMD_EPYC_9B14: 'c3d-'
  AMD_EPYC_9V74: 'standard_([def][\d-]+a[dlms]*_v6|nc\d+adi?s_h100_v5)'
  AMD_EPYC_9R45: '[cmr]8a\.'
  AMD_EPYC_9B45: '(c4d|n4d)-'
  AWS_GRAVITON2: '([cmr]6|t4|g5|x2|i[ms]?4)g[den]*\.'
  AWS_GRAVITON3: '([cmr]|hpc)7g[dn]*\.'
  AWS_GRAVITON4: '[cimrx]8g[bden]*\.'
  GOOGLE_AXION: '(c4a|n4a)-'
  AMPERE_ALTRA_Q80_30: 't2a-|standard_[de]\d+p[dls]*_v5'
  AZURE_COBALT_100: 'standard_[de]\d+p[dls]*_v6'
