# A fabricsim scenario. Run it with `fabricsim run FILE`, and change a key for one run with `--set jobs.0.tp=4`.
# `fabricsim catalog` lists the names below; `fabricsim schema` gives editors every key.
# Uncomment what you need: a key that is left out takes its default.

cluster:
  node: dgx-h100                  # or dgx-a100, dgx-h200, dgx-b200, dgx-b300, gb200-nvl72, gb300-nvl72
  nodes: 4
  # hostnames: gpu[001-004]       # a Slurm host list
  # nics_per_node: 4              # fewer than one for each GPU
  # nic_bandwidth: 200 Gb/s       # each direction; Gb is bits and GB bytes

fabric:
  topology: rail-optimized        # or non-rail, rail-only, dragonfly-plus, torus
  transport: roce                 # or infiniband, uec, roce-lossy, tcp, ideal
  # switch_radix: 16              # small switches give even this cluster a spine
  # oversubscription: 3           # at the leaves, down:up
  # routing: adaptive             # or ecmp, static, spray

# nccl: {NCCL_ALGO: Ring}         # NCCL's variables, under their real names

jobs:                             # all run at once, on the one fabric
  - kind: training                # or collective, serving, inference, flows, background, trace
    model: llama3-8b              # or the path of a Hugging Face config.json
    seq_len: 8192
    global_batch: 32              # sequences
    tp: 2                         # likewise pp, cp and ep; data parallelism takes the rest
    # placement: random           # as a busy scheduler would hand out nodes
  # - {kind: background, load: 0.3}

# faults: [{kind: link-slow, link: [node0.hca0, leaf0], speed_factor: 0.5}]

simulation:
  engine: flow                    # fast; `chunk` adds queues, pauses and loss, and `auto` chooses by cost
  # seed: 1                       # decides ECMP hashes and random placement
