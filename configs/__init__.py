"""The Hydra configs, installed as `werm.configs`."""
