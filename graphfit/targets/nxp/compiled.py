"""A partition that neutron-converter made, which does not say for which chip."""

from graphfit.validation.compiled import BUILD_READERS, Build

BUILD_READERS.add("custom.NeutronGraph", lambda model, node: Build())
