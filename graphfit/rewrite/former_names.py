"""Released names of TFLite rules that now serve both formats. In a selection they still mean only TFLite."""

FORMER_NAMES = {
    "tflite-blocks-to-transpose": ("block-shuffle-to-transposes",),
    "tflite-constant-gather": (
        *("gather-to-slices", "tflite-gather-to-dense", "repeat-to-concat", "slice-one-axis-at-a-time"),
    ),
    "tflite-dilation-to-zeros": ("undilate-kernel",),
    "tflite-equal-resize": ("swap-resize-mode",),
    "tflite-groups-to-convolutions": ("ungroup-conv",),
    "tflite-inline-call": ("inline-constant-if", "expand-definition"),
    "tflite-join-pads": ("merge-pads",),
    "tflite-mirror-pad-to-slices": ("pad-by-concat",),
    "tflite-nearest-resize-mode": ("approximate-resize",),
    "tflite-pad-to-concatenation": ("pad-by-concat", "plain-pad"),
    "tflite-pad-to-same": ("merge-pad-into-window",),
    "tflite-plain-concatenation": ("split-wide-concat", "tflite-pack-to-concatenation"),
    "tflite-plain-slice": ("slice-one-axis-at-a-time",),
    "tflite-reduce-over-image": ("reduction-to-pool",),
    "tflite-resize-by-axis": ("resize-by-axis",),
    "tflite-same-to-pad": ("split-pad-from-window",),
    "tflite-separate-max-pool": ("split-large-pool",),
    "tflite-split-to-slices": ("split-to-slices",),
    "tflite-stride-to-channels": ("unstride-conv",),
    "tflite-transpose-conv-to-conv": ("conv-transpose-by-subpixels",),
    "tflite-whole-pool-to-reduction": ("swap-global-pool",),
}
