# Wheels and installs. The Makefile includes this.
