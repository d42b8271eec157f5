"""An overnight coding team that can be left alone."""
