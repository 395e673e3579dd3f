# An image that can stand in for tensorflow/serving. From the repository's root:
#
#   docker build -f docker/Dockerfile -t headrace-serving .
#   docker run -p 8500:8500 -p 8501:8501 -v "$PWD/ranker:/models/ranker" -e MODEL_NAME=ranker headrace-serving

FROM debian:12 AS build
COPY . /source
WORKDIR /source
RUN apt-get update && apt-get install -y --no-install-recommends \
      $(awk '/^# Tests/ { exit } /^[a-z]/ { print $1 }' tools/packages.txt)
RUN cmake -S . -B /build -G Ninja -DHEADRACE_PYTHON=OFF \
 && cmake --build /build \
 && cmake --install /build --prefix /opt/headrace --strip
RUN docker/runtime-packages.sh /opt/headrace > /runtime-packages

FROM debian:12-slim
COPY --from=build /runtime-packages /runtime-packages
RUN apt-get update && apt-get install -y --no-install-recommends $(cat /runtime-packages) \
 && rm -rf /var/lib/apt/lists/* /runtime-packages
COPY --from=build /opt/headrace /opt/headrace
COPY docker/entrypoint.sh /usr/bin/tf_serving_entrypoint.sh
RUN ln -s /opt/headrace/bin/headrace /usr/bin/headrace \
 && ln -s /opt/headrace/bin/headrace /usr/bin/tensorflow_model_server \
 && mkdir /models

ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]
