from email_mock.cli import main

main(prog_name="email-mock")
