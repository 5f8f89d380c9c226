# Written by 'ociwrap cdi generate'. Each device only asks ociwrap for that GPU.
cdiVersion: 0.5.0
kind: nvidia.com/gpu
containerEdits:
  env:
  - NVIDIA_VISIBLE_DEVICES=void
devices:
- name: all
  containerEdits:
    hooks:
    - hookName: createRuntime
      path: /proc/this-GPU-needs-the-ociwrap-runtime
      args:
      - ociwrap-request-1
      - all
- name: '0'
  containerEdits:
    hooks:
    - hookName: createRuntime
      path: /proc/this-GPU-needs-the-ociwrap-runtime
      args:
      - ociwrap-request-1
      - '0'
- name: GPU-aaaaaaaa-0000-4000-8000-000000000000
  containerEdits:
    hooks:
    - hookName: createRuntime
      path: /proc/this-GPU-needs-the-ociwrap-runtime
      args:
      - ociwrap-request-1
      - GPU-aaaaaaaa-0000-4000-8000-000000000000
- name: '1'
  containerEdits:
    hooks:
    - hookName: createRuntime
      path: /proc/this-GPU-needs-the-ociwrap-runtime
      args:
      - ociwrap-request-1
      - '1'
- name: GPU-bbbbbbbb-1111-4111-8111-111111111111
  containerEdits:
    hooks:
    - hookName: createRuntime
      path: /proc/this-GPU-needs-the-ociwrap-runtime
      args:
      - ociwrap-request-1
      - GPU-bbbbbbbb-1111-4111-8111-111111111111
- name: '2'
  containerEdits:
    hooks:
    - hookName: createRuntime
      path: /proc/this-GPU-needs-the-ociwrap-runtime
      args:
      - ociwrap-request-1
      - '2'
- name: GPU-cccccccc-2222-4222-8222-222222222222
  containerEdits:
    hooks:
    - hookName: createRuntime
      path: /proc/this-GPU-needs-the-ociwrap-runtime
      args:
      - ociwrap-request-1
      - GPU-cccccccc-2222-4222-8222-222222222222
