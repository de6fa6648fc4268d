# Targets and shapes come from graphfit.toml or [tool.graphfit], or from the hook's `args`.
- id: graphfit-lint
  name: graphfit lint
  description: Fail on a model that the target accelerator would cut into pieces.
  entry: graphfit lint --skip-lfs-pointers
  language: python
  files: '(?i)\.(onnx|tflite|task)$'
  require_serial: true

- id: graphfit-fix
  name: graphfit fix
  description: Rewrite models in place with exact rules, at the configured shapes, each checked against the original.
  entry: graphfit fix --in-place --skip-lfs-pointers
  language: python
  files: '(?i)\.(onnx|tflite|task)$'
  require_serial: true
