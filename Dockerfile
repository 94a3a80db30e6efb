FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv --without-pip /opt/devicegate \
 && pip --python /opt/devicegate/bin/python install --no-cache-dir -c constraints.txt '.[otel]'

FROM python:3.11-slim
COPY --from=build /opt/devicegate /opt/devicegate
ENV PATH=/opt/devicegate/bin:$PATH PYTHONUNBUFFERED=1
# The official image ships no bytecode for the standard library, and a read-only pod cannot write it.
RUN python -m compileall -q -x 'site-packages|/test/' /usr/local/lib \
 && install -d -o 65532 -g 65532 /var/lib/devicegate
WORKDIR /var/lib/devicegate
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["devicegate"]
CMD ["--help"]
