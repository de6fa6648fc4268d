"""What Rockchip's importer and compiler make of a graph."""
