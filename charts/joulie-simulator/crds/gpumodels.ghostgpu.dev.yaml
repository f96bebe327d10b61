# Generated from the code by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpumodels.ghostgpu.dev
spec:
  group: ghostgpu.dev
  scope: Cluster
  names:
    kind: GPUModel
    listKind: GPUModelList
    singular: gpumodel
    plural: gpumodels
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Product
      type: string
      jsonPath: .spec.productName
    - name: Memory
      type: string
      jsonPath: .spec.memory
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: A kind of simulated GPU.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          spec:
            type: object
            description: The product that a simulated GPU claims to be.
            required:
            - productName
            - memory
            - computeCapability
            properties:
              productName:
                type: string
                minLength: 1
                maxLength: 63
                description: The product's name, as labels and metrics show it.
              memory:
                anyOf:
                - type: integer
                - type: string
                x-kubernetes-int-or-string: true
                description: The memory of one card, like 80Gi.
              computeCapability:
                type: string
                pattern: ^[0-9]+\.[0-9]+$
                maxLength: 16
                description: The CUDA compute capability, like 9.0.
              vendor:
                type: string
                enum:
                - nvidia
                default: nvidia
                description: The card's vendor.
              migProfiles:
                type: array
                items:
                  type: object
                  description: One size of MIG instance.
                  required:
                  - name
                  - memory
                  - slices
                  properties:
                    name:
                      type: string
                      pattern: ^[0-9]+g\.[0-9]+gb$
                      maxLength: 32
                      description: The profile's name, like 3g.40gb.
                    memory:
                      anyOf:
                      - type: integer
                      - type: string
                      x-kubernetes-int-or-string: true
                      description: The memory of one instance, like 40Gi.
                    slices:
                      type: integer
                      minimum: 1
                      maximum: 8
                      description: The compute slices of one instance.
                description: The sizes of MIG instance. They replace the builtin ones of A100 and H100
                  products.
              migBudget:
                type: object
                description: What the MIG instances of one card share.
                properties:
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                    description: The memory that they share. Without it, they share the model's memory.
                  slices:
                    type: integer
                    minimum: 1
                    maximum: 8
                    description: The compute slices that they share.
          status:
            type: object
            description: A model's status. It is empty, because each pool reports what is wrong with its
              model.
            properties: {}
          metadata:
            type: object
