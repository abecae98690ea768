# Reads the output of `go test -v`, and fails if a test was skipped. A test may
# skip only for want of ../shared, and only where that folder really is absent.
/^=== (RUN|CONT|NAME) / { running = $3 }
/: \.\.\/shared is absent$/ && shared != "present" { excused[running] = 1 }
/^ *--- SKIP: / && !excused[$3] { print "a test was skipped: " $3; failed = 1 }
/^(ok|FAIL)[ \t]/ { split("", excused) } # the next package may use the same names
END { exit failed }
