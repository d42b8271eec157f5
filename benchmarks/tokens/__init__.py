"""The same scripted tasks through nightcrew and mini-swe-agent, counted at the model."""
