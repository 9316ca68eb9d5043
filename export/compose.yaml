# Serves every model in a directory, with request batching:
#
#   tfal-models-config --models_dir=models > models/models.config
#   MODELS_DIR="$PWD/models" docker compose -f export/compose.yaml up
services:
  policies:
    image: tensorflow/serving:${TF_SERVING_VERSION:-latest} # 2.18 or newer.
    restart: unless-stopped
    # TF Serving has no authentication, so the ports are published on loopback only.
    ports:
      - 127.0.0.1:8500:8500 # gRPC
      - 127.0.0.1:8501:8501 # REST
    volumes:
      - type: bind
        source: ${MODELS_DIR:?set it to the absolute path of the directory that contains models.config}
        target: /models
        read_only: true
      - type: bind
        source: ./batching.config
        target: /etc/batching.config
        read_only: true
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=60
      - --enable_batching=true
      - --batching_parameters_file=/etc/batching.config
