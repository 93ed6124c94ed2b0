"""What the black-box tests share: a server to start and break, a raw HTTP client, and views of the host."""
