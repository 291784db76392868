# No Lightning callbacks. A custom option maps names to callbacks, each with a _target_ and its arguments.
{}
