# Goes with compose.yaml, on a PC with an NVIDIA GPU.
services:
  bpre:
    build:
      args:
        TARGET: cuda${CUDA:-13}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
