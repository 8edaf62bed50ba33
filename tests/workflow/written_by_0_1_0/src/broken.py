print "from Python 2"
