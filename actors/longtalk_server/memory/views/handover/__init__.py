"""What the brief is made from: dealings, what tools have done, and which words still hold."""
