"""Training the recogniser behind ``restore(image)``: its data, and its task for the one loop."""
