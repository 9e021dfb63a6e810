# Goes with compose.yaml, on a Jetson.
services:
  bpre:
    build:
      args:
        TARGET: jetpack${JETPACK:?set it to 6 or 7}
    runtime: nvidia
    environment: {NVIDIA_VISIBLE_DEVICES: all, NVIDIA_DRIVER_CAPABILITIES: all}
    # CUDA needs both groups. The number of render differs from one machine to the next.
    group_add: [video, "${RENDER_GID:?set it to the number that `getent group render` shows}"]
