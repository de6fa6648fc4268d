"""Export well-known architectures, untrained, at static sizes: python benchmarks/architectures.py FOLDER SET

Needs torch, torchvision, timm, transformers and ultralytics, and not graphfit. Weights decide neither where a
node runs nor how long it takes.
"""

import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

Network = tuple[Any, Any]  # A module and an input for it.
Maker = Callable[[], Network]
TWO_DEEP: dict[str, Any] = {"depths": (2, 2, 2, 2)}


def image(size: int) -> Any:
    return torch.rand(1, 3, size, size)


def vision(name: str, size: int = 224, **settings: Any) -> Maker:
    return lambda: (import_module("torchvision.models").get_model(name, **settings), image(size))


def timm(name: str, size: int = 224, **settings: Any) -> Maker:
    return lambda: (import_module("timm").create_model(name, **settings), image(size))


def shallow(name: str) -> Maker:
    """One of timm's whose depth is no setting, with two blocks in each stage."""

    def make() -> Network:
        network, example = timm(name)()
        for path, blocks in list(network.named_modules()):
            if path.endswith((".blocks", ".transformer_encoder")):
                del blocks[2:]
        return network, example

    return make


def transformer(name: str, size: int, **settings: Any) -> Maker:
    def make() -> Network:
        kind = getattr(import_module("transformers"), name)
        network = kind(kind.config_class(**settings, attn_implementation="eager"))
        return network, torch.randint(100, (1, size)) if kind.main_input_name == "input_ids" else image(size)

    return make


def yolo(name: str, size: int = 640, task: str = "Detection") -> Maker:
    def make() -> Network:
        network = getattr(import_module("ultralytics.nn.tasks"), f"{task}Model")(
            f"{name}.yaml", verbose=False
        )
        network.eval().fuse(verbose=False)
        network.model[-1].export, network.model[-1].format = True, "onnx"
        return network, image(size)

    return make


def ssd_lite() -> Network:
    network, example = vision("ssdlite320_mobilenet_v3_large", 320, weights_backbone=None)()
    network.forward = lambda x: network.head(list(network.backbone(x).values()))
    return network, example


def one_stage(module: str, name: str) -> Maker:
    """A detector of torchvision's, up to its heads."""

    def make() -> Network:
        detection = import_module("torchvision.models.detection")
        trunk = vision("resnet18")()[0]
        extra = import_module("torchvision.ops.feature_pyramid_network").LastLevelP6P7(256, 256)
        pyramid = detection.backbone_utils._resnet_fpn_extractor(trunk, 0, [2, 3, 4], extra)
        network = getattr(getattr(detection, module), name)(pyramid, num_classes=20)
        network.forward = lambda x: network.head(list(network.backbone(x).values()))
        return network, image(320)

    return make


SMALL_RESNET = {"model_type": "resnet", "depths": [1, 1, 1, 1], "out_indices": [4]}
SMALL_DETR = {"backbone_config": SMALL_RESNET, "encoder_layers": 1, "decoder_layers": 2}
SMALL_SWIN = {"image_size": 256, "window_size": 8, "embed_dim": 48, "depths": [2, 2, 2, 1]}
SMALL_EFFICIENTNET = {"width_coefficient": 1.0, "depth_coefficient": 0.3, "hidden_dim": 1280}
SMALL_BEIT = {"num_hidden_layers": 1, "use_relative_position_bias": True}
ONE_BLOCK = {"num_hidden_layers": 1, "vocab_size": 1000}
SMALL_DEBERTA = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536, **ONE_BLOCK}
SMALL_DEFORMABLE = {**SMALL_DETR, "num_feature_levels": 1, "num_queries": 100}

SETS: dict[str, dict[str, Maker]] = {
    # Under the names, and at the sizes, for which Qualcomm publishes times.
    "published": {
        **{name: vision(name) for name in ("resnet18", "resnet50", "resnet101", "densenet121")},
        **{name: vision(name) for name in ("mobilenet_v2", "mobilenet_v3_large", "mobilenet_v3_small")},
        **{name: vision(name) for name in ("squeezenet1_1", "efficientnet_b0", "convnext_tiny")},
        "resnext50": vision("resnext50_32x4d"),
        "mnasnet05": vision("mnasnet0_5"),
        "shufflenet_v2": vision("shufflenet_v2_x0_5"),
        "googlenet": vision("googlenet", aux_logits=False, init_weights=False),
        "inception_v3": vision("inception_v3", aux_logits=False, init_weights=False),
        "efficientnet_v2_s": vision("efficientnet_v2_s", 384),
        "regnet_y_800mf": vision("regnet_y_800mf"),
        "vit": timm("vit_base_patch16_224"),
        "levit": timm("levit_128s"),
        "efficientformer": timm("efficientformer_l1"),
        "efficientvit_b2_cls": timm("efficientvit_b2"),
        "mobile_vit": timm("mobilevit_s"),
        "segformer_base": transformer("SegformerForSemanticSegmentation", 512, num_labels=150),
        "yolov8_det": yolo("yolov8n"),
        "yolov11_det": yolo("yolo11n"),
        "yolov8_seg": yolo("yolov8n-seg", task="Segmentation"),
    },
    # These guided the rules and the simulator.
    "studied": {
        "yolov5n": yolo("yolov5n", 416),
        "yolov8n": yolo("yolov8n"),
        "yolov10n": yolo("yolov10n"),
        "ssd-lite": ssd_lite,
        "resnet-gn": timm("resnet50_gn", layers=(1, 1, 1, 1)),
        "poolformer": transformer("PoolFormerForImageClassification", 224, depths=[1, 1, 1, 1]),
        "swin": timm("swin_tiny_patch4_window7_224", **TWO_DEEP),
        "swin-v2": transformer("Swinv2ForImageClassification", 256, **SMALL_SWIN),
        "pvt-v2": timm("pvt_v2_b0", depths=(1, 1, 1, 1)),
        "detr": transformer("DetrForObjectDetection", 480, **SMALL_DETR),
        "convnext-v2": timm("convnextv2_atto", depths=(1, 1, 1, 1)),
        "levit": timm("levit_128s", depth=(1, 1, 1)),
        "mobilevit": timm("mobilevit_xxs", 256),
        "swiftformer": transformer("SwiftFormerForImageClassification", 224, depths=[2, 2, 2, 2]),
        "efficientnet": transformer("EfficientNetForImageClassification", 224, **SMALL_EFFICIENTNET),
        "efficientvit": timm("efficientvit_b0"),
        "shufflenet": vision("shufflenet_v2_x0_5"),
        "mobilenet-v3": vision("mobilenet_v3_small"),
        "cvt": transformer("CvtForImageClassification", 224, depth=[1, 2, 3]),
        "cait": timm("cait_xxs24_224", depth=1),
        "coat": timm("coat_lite_tiny", serial_depths=(1, 1, 1, 1)),
        "efficientformer-v2": timm("efficientformerv2_s0"),
        "mobilenet-v4": timm("mobilenetv4_hybrid_medium"),
        "albert": transformer("AlbertForMaskedLM", 48, hidden_size=384, num_attention_heads=6, **ONE_BLOCK),
        "vit": timm("vit_tiny_patch16_224", depth=2),
        "distilbert": transformer("DistilBertForSequenceClassification", 128, n_layers=1, vocab_size=1000),
        "yolov6n": yolo("yolov6n", 416),
        "yolo12n": yolo("yolo12n", 416),
        "yolov3-tiny": yolo("yolov3-tiny", 416),
        "yolo11n-pose": yolo("yolo11n-pose", 320, "Pose"),
        "lraspp": vision("lraspp_mobilenet_v3_large", 320, weights_backbone=None),
        "ghostnet": timm("ghostnet_050"),
        "repvit": timm("repvit_m0_9", depth=(2, 2, 2, 2)),
        "edgenext": timm("edgenext_xx_small", 256, **TWO_DEEP),
        "fastvit": timm("fastvit_sa12", 256, layers=(1, 1, 1, 1)),
        "tiny-vit": timm("tiny_vit_5m_224", depths=(1, 1, 1, 1)),
        "twins": timm("twins_svt_small", **TWO_DEEP),
        "davit": timm("davit_tiny", depths=(1, 1, 1, 1)),
        "focalnet": transformer("FocalNetForImageClassification", 224, depths=[1, 1, 1, 1]),
        "xcit": timm("xcit_nano_12_p16_224", depth=2),
        "mobilevit-v2": timm("mobilevitv2_050", 256),
        "gmlp": timm("gmlp_ti16_224"),
        "pit": timm("pit_ti_224", depth=(1, 1, 1)),
        "bit": transformer("BitForImageClassification", 224, depths=[1, 1, 1, 1]),
        "beit": transformer("BeitForImageClassification", 224, **SMALL_BEIT),
        "conditional-detr": transformer("ConditionalDetrForObjectDetection", 320, **SMALL_DETR),
        "electra": transformer("ElectraForTokenClassification", 64, **ONE_BLOCK),
        "mobilebert": transformer("MobileBertForQuestionAnswering", 64, **ONE_BLOCK),
        "coatnet": timm("coatnet_nano_rw_224", depths=(1, 1, 1, 1)),
        "caformer": shallow("caformer_s18"),
        "convit": timm("convit_tiny", depth=2, local_up_to_layer=1),
        "swin-cr": timm("swinv2_cr_tiny_224", depths=(2, 1, 1, 1)),
        "tnt": timm("tnt_s_patch16_224", depth=1),
        "shvit": timm("shvit_s1", depth=(1, 1, 1)),
        "eva": timm("eva02_tiny_patch14_224", depth=1),
        "resnest": timm("resnest14d"),
        "eca-nfnet": timm("eca_nfnet_l0", depths=(1, 1, 1, 1)),
        "botnet": timm("botnet26t_256", 256),
        "segformer": transformer("SegformerForSemanticSegmentation", 224, depths=[1, 1, 1, 1]),
        "dinov2": transformer("Dinov2ForImageClassification", 224, hidden_size=192, num_hidden_layers=1),
        "convbert": transformer("ConvBertForSequenceClassification", 50, **ONE_BLOCK),
        "mpnet": transformer("MPNetForQuestionAnswering", 50, **ONE_BLOCK),
    },
    # No rule or lowering was written with these in view, but for fcos, retinanet and roberta.
    "held-out": {
        "yolov9t": yolo("yolov9t", 320),
        "yolov8n-obb": yolo("yolov8n-obb", 416, "OBB"),
        "yolo11n-seg": yolo("yolo11n-seg", 320, "Segmentation"),
        "retinanet": one_stage("retinanet", "RetinaNet"),
        "fcos": one_stage("fcos", "FCOS"),
        "regnet-gn": timm("regnety_040_sgn"),
        "poolformer-v2": shallow("poolformerv2_s12"),
        "maxvit": timm("maxvit_pico_rw_256", 256, depths=(1, 1, 1, 1)),
        "gcvit": timm("gcvit_xxtiny"),
        "nest": shallow("nest_tiny"),
        "hiera": timm("hiera_tiny_224", stages=(1, 1, 1, 1)),
        "mvit-v2": shallow("mvitv2_tiny"),
        "nextvit": timm("nextvit_small", depths=(1, 2, 5, 1)),
        "efficientvit-m0": timm("efficientvit_m0", depth=(1, 1, 1)),
        "crossvit": timm("crossvit_tiny_240", 240, depth=[[1, 1, 0]]),
        "dab-detr": transformer("DabDetrForObjectDetection", 320, **SMALL_DETR),
        "table-transformer": transformer("TableTransformerForObjectDetection", 352, **SMALL_DETR),
        "yolos": transformer("YolosForObjectDetection", 320, hidden_size=192, num_hidden_layers=2),
        "deformable-detr": transformer("DeformableDetrForObjectDetection", 320, **SMALL_DEFORMABLE),
        "deeplab-v3": vision("deeplabv3_mobilenet_v3_large", 320, weights_backbone=None),
        "rexnet": timm("rexnet_100", depth_mult=0.5),
        "roberta": transformer("RobertaForSequenceClassification", 64, **ONE_BLOCK),
        "deberta-v2": transformer("DebertaV2ForTokenClassification", 64, **SMALL_DEBERTA),
    },
}


class Deployed(torch.nn.Module):  # type: ignore[misc]
    """The network's first results, as plain tensors."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any) -> Any:
        result = self.network(x)
        results = list(result.values()) if hasattr(result, "values") and isinstance(result, dict) else result
        return tuple(results[:2]) if isinstance(results, list | tuple) else results


def export(make: Maker, path: Path) -> None:
    torch.manual_seed(0)
    network, example = make()
    with torch.no_grad():
        # Untrained biases and some last layers are zero, and scales are one. Compilers would drop those.
        for values in [*network.parameters(), *network.buffers()]:
            if values.is_floating_point() and (values.ndim == 1 or not values.any()):
                values.add_(torch.rand_like(values) / 20)
        torch.onnx.export(
            Deployed(network).eval(), (example,), path, dynamo=False, opset_version=17, input_names=["x"]
        )


def main(folder: str, chosen: str) -> None:
    warnings.simplefilter("ignore")
    if "+cpu" in torch.__version__:  # torchvision's import wants these, though no export here runs them.
        for name in ("nms", "qnms"):
            torch.library.define(
                f"torchvision::{name}", "(Tensor boxes, Tensor scores, float limit) -> Tensor"
            )
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, make in SETS[chosen].items():
        path = Path(folder, f"{name}.onnx")
        if not path.exists():
            export(make, path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
