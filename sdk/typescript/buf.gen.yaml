version: v2
clean: true
inputs:
  - directory: ../../proto
    paths: [../../proto/tidings/v1]
plugins:
  - local: protoc-gen-es
    out: src/generated
    opt: [target=ts, import_extension=js]
