#!/bin/sh
# Sums one column of a CSV file, partition by partition, and prints "start,end,sum".
#
#   corral run --input data.csv --lines --header-lines 1 --parts 50 --out sums -- examples/sum-column.sh value
exec awk -F, -v name="$1" '
    NR == 1 { sub(/\r$/, ""); for (i = 1; i <= NF; i++) if ($i == name) column = i; next }
    column { sum += $column }
    END {
        if (!column) { print "the header has no column named " name > "/dev/stderr"; exit 1 }
        printf "%s,%s,%.15g\n", ENVIRON["CORRAL_START"], ENVIRON["CORRAL_END"], sum
    }'
