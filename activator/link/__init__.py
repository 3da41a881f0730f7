"""The activator's end of the link: demand goes up, and cordons come down."""
