// Runs a model on one row of numbers: score linear.pbtxt 1 2 3

#include <headrace/model.h>

#include <cstdlib>
#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: score MODEL NUMBER...\n";
    return 2;
  }
  std::vector<float> row;
  for (int i = 2; i < argc; ++i) row.push_back(std::strtof(argv[i], nullptr));

  try {
    const headrace::Model model(argv[1]);
    const auto input = headrace::Tensor::of(row, {1, std::ssize(row)});
    for (const auto& [name, output] : model.run({{model.inputs().at(0).name, input}})) {
      std::cout << name << " =";
      for (const float value : output.values<float>()) std::cout << ' ' << value;
      std::cout << '\n';
    }
  } catch (const headrace::Error& error) {
    std::cerr << "score: " << error.what() << '\n';
    return 1;
  }
}
