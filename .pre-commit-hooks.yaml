# Essential options are in `entry`, because a user's `args` replaces ours.
# `require_serial` leaves the cores to numlint's own workers, and imports torch once.
- id: numlint
  name: numlint
  description: Find operations that give NaN or Inf in PyTorch code, and confirm each one in torch.
  entry: numlint check --force-exclude
  language: python  # with no `language_version`, which pre-commit refuses once a user sets `language: system`
  additional_dependencies: ["torch>=2.6"]
  types_or: [python, jupyter]
  require_serial: true

- id: numlint-static
  name: numlint (static)
  description: Find operations that give NaN or Inf in PyTorch code, without installing torch.
  entry: numlint check --force-exclude --no-confirm
  language: python
  language_version: python3  # the one that runs pre-commit, since a project's `default_language_version` can be too old
  types_or: [python, jupyter]
  require_serial: true
