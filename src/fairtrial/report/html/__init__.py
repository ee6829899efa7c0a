"""Renders a result as one self-contained web page. `page` fills the templates with what the other modules compute."""
