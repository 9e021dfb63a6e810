#!/bin/sh
# The container's command. An empty volume gets the sample site, and any other keeps its own.
set -eu
here=$(dirname "$0")

if [ ! -e site.yaml ]; then
    {
        sed "s|source: sample.mp4|source: $here/sample.mp4|" "$here/site.yaml"
        if [ -n "${MQTT_HOST:-}" ]; then
            printf 'mqtt: {host: "${MQTT_HOST}", port: %s, username: bpre, password: "${MQTT_PASSWORD}"}\n' \
                "${MQTT_PORT:-1883}"
        fi
    } > .site.yaml.new
    mv .site.yaml.new site.yaml
fi

# Engines need the GPU, so they cannot be in the image. Those that are built already are only checked.
if [ "$BPRE_DEVICE" = tensorrt ]; then
    bpre build --model /model
fi
exec bpre serve site.yaml --model /model --device "$BPRE_DEVICE" --host "$BPRE_HOST" --port "$BPRE_PORT"
