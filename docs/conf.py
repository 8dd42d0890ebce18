"""Sphinx settings. Nothing here reaches the network."""

from sphinx_gallery.sorting import ExplicitOrder

import sknocnn

project = "sknocnn"
release = sknocnn.__version__
copyright = "2027, the sknocnn developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates", "examples"]
default_role = "literal"

autodoc_typehints = "none"
numpydoc_show_class_members = False
numpydoc_class_members_toctree = False

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": ExplicitOrder(
        [
            f"plot_{name}.py"
            for name in (
                "hourly_weather",
                "counts_with_lags",
                "forecast",
                "sliding_peak",
                "dna_motif",
                "bags",
                "spectra",
                "image_tiles",
                "quick_start",
                "paper_figures",
                "tensor_or_random",
                "own_activation",
                "larger_than_memory",
            )
        ]
        + ["*"]
    ),
    "download_all_examples": False,
    "capture_repr": (),
    "write_computation_times": False,
}
suppress_warnings = ["config.cache"]  # The order above cannot be pickled.

html_theme = "pydata_sphinx_theme"
html_title = "sknocnn"
html_show_sourcelink = False
html_theme_options = {"secondary_sidebar_items": []}  # Leaves room for code.
html_sidebars = {"contributing": [], "benchmarks": []}
