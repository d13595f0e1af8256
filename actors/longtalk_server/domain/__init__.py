"""The frozen types that every other folder shares. They import nothing of Longtalk's."""
