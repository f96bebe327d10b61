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
            description: 'The product that a simulated GPU claims to be.


              A100 and H100 products have built-in MIG profiles, which migProfiles replaces.'
            required:
            - productName
            - memory
            - computeCapability
            properties:
              productName:
                type: string
                minLength: 1
                maxLength: 63
              memory:
                anyOf:
                - type: integer
                - type: string
                x-kubernetes-int-or-string: true
              computeCapability:
                type: string
                pattern: ^[0-9]+\.[0-9]+$
                maxLength: 16
              vendor:
                type: string
                enum:
                - nvidia
                default: nvidia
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
                    memory:
                      anyOf:
                      - type: integer
                      - type: string
                      x-kubernetes-int-or-string: true
                    slices:
                      type: integer
                      minimum: 1
                      maximum: 8
              migBudget:
                type: object
                description: What a card's instances share. The defaults are the model's memory and 7
                  slices.
                properties:
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    x-kubernetes-int-or-string: true
                  slices:
                    type: integer
                    minimum: 1
                    maximum: 8
          status:
            type: object
            description: A model's status. It is empty, because each pool reports what is wrong with its
              model.
            properties: {}
          metadata:
            type: object
