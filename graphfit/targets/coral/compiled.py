"""A partition that the Edge TPU compiler made, which does not say for which chip."""

from graphfit.validation.compiled import BUILD_READERS, Build

BUILD_READERS.add("custom.edgetpu-custom-op", lambda model, node: Build())
