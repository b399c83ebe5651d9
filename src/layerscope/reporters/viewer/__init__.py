"""The viewer: one front end in `static/`, fed by a local server or by data inside the page."""
