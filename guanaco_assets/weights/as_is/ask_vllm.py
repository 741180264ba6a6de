"""Run by vLLM's own Python. Its last line of output says what that vLLM can serve."""

import json
from importlib import import_module


def main() -> None:
    import_module("vllm.plugins").load_general_plugins()
    registry = import_module("vllm.model_executor.models.registry")
    writers = {*registry._TEXT_GENERATION_MODELS, *registry._MULTIMODAL_MODELS}
    others = set(registry._VLLM_MODELS) - writers - set(registry._TRANSFORMERS_SUPPORTED_MODELS)
    own_configs = import_module("vllm.transformers_utils.config")._CONFIG_REGISTRY
    vllm = import_module("vllm")
    listed = {
        "version": vllm.__version__.partition("+")[0],
        "architectures": sorted(set(registry.ModelRegistry.get_supported_archs()) - others),
        "model_types": sorted({*import_module("transformers").CONFIG_MAPPING.keys(), *own_configs}),
        "package": vllm.__path__[0],
    }
    print(json.dumps(listed))


if __name__ == "__main__":
    main()
