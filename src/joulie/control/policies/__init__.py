"""The built-in policies and their scorers. `joulie.control.registry` names them."""
