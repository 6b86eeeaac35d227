"""What a row gets from earlier rows and labels."""
