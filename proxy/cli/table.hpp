#pragma once

#include <string>
#include <vector>

namespace towline::cli {

using Row = std::vector<std::string>;

// Lines the cells up in columns, and makes them safe to print. An empty cell shows as "-", so that scripts can count.
std::string table_text(std::vector<Row> rows);

// A time in its two largest units, as in "45s", "3m20s" or "2d4h".
std::string age_text(double seconds);

}  // namespace towline::cli
