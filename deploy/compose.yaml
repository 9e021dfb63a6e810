# A site and its MQTT broker. Settings and passwords go in .env, beside this file: see docs/container.md.
name: bpre

x-common: &common
  restart: unless-stopped
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: json-file, options: {max-size: 10m, max-file: "3"}}

services:
  bpre:
    <<: *common
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        EXPORT_OPTIONS: ${BPRE_EXPORT_OPTIONS:-}
        EXTRAS: ${BPRE_EXTRAS:-serve}
      additional_contexts:
        - ${BPRE_MODEL:+model=}${BPRE_MODEL:-unused=.}  # with no BPRE_MODEL, the Dockerfile exports one
    env_file: .env  # for the site file's variables
    environment:
      MQTT_HOST: broker
      MQTT_PASSWORD: &password ${MQTT_PASSWORD:?give the broker a password, as docs/container.md shows}
    ports: ["${BPRE_PAGE_ON:-127.0.0.1:8750}:8750"]
    volumes: [data:/data]
    tmpfs: [/tmp]
    stop_grace_period: 2m  # it saves what it has learned
    depends_on: [broker]

  # It stores nothing, as bpre sends every state again when it connects.
  broker:
    <<: *common
    image: docker.io/library/eclipse-mosquitto:2.1-alpine
    user: "1883:1883"
    environment:
      MQTT_PASSWORD: *password
    ports: ["${BPRE_BROKER_ON:-127.0.0.1:1883}:1883"]
    tmpfs: [/tmp, /mosquitto/data, /mosquitto/log]
    working_dir: /tmp
    entrypoint: [sh, -ec]
    command:
      - |
        umask 077
        mosquitto_passwd -c -b passwords bpre "$$MQTT_PASSWORD"
        printf '%s\n' 'listener 1883' 'allow_anonymous false' 'password_file passwords' > mosquitto.conf
        exec mosquitto -c mosquitto.conf

volumes:
  data:
