#include "support/testing.hpp"

TEST_CASE("ragged rows are padded to the batch's longest") {
  const train::Dataset data(3, [](std::int64_t row) {
    return Tensors{arange(row + 1) + 1, Tensor::scalar(row)};
  });
  const Tensors batch = data.pad_rows({-100, {}}, 2).prefetch(2).batch(3).epoch()[0];
  CHECK_SAME(batch[0], values({1, -100, -100, -100, 1, 2, -100, -100, 1, 2, 3, -100}, {3, 4}, DType::int64));
  CHECK_SAME(batch[1], arange(3));
}

TEST_CASE("crops, flips and normalisation") {
  Generator random(1);
  const Tensor image = reshape(cast(arange(12), DType::uint8), {1, 3, 4});
  CHECK_SAME(vision::center_crop(1)(vision::random_flip(1)(image[{ellipsis, Slice(1)}], random), random),
             values({6}, {1, 1, 1}, DType::uint8));
  CHECK_CLOSE(vision::normalize({0.5}, {0.25})(image, random), (cast(image, DType::float32) / 255 - 0.5) * 4);
  CHECK(vision::resize(6)(image, random).shape() == Shape{1, 6, 8});
  std::set<int> corners;
  for (int i = 0; i < 100; ++i) corners.insert(vision::random_crop(2)(image, random)[{0, 0, 0}].item<int>());
  CHECK(corners == std::set{0, 1, 2, 4, 5, 6});
}

#if HAS_IMAGES
#include <jpeglib.h>
#include <png.h>

namespace {

/// `pixels` is uint8 [height, width, 3].
std::string png_of(const Tensor& pixels) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = pixels.dim(0).value();
  image.width = pixels.dim(1).value();
  image.format = PNG_FORMAT_RGB;
  std::string bytes(1 << 16, '\0');
  png_alloc_size_t size = bytes.size();
  REQUIRE(png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr) != 0);
  return bytes.substr(0, size);
}

std::string jpeg_of(const Tensor& pixels, std::uint8_t orientation = 1) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  std::string bytes(1 << 16, '\0');
  auto* start = reinterpret_cast<unsigned char*>(bytes.data());
  unsigned long size = bytes.size();
  jpeg_mem_dest(&jpeg, &start, &size);
  jpeg.image_height = pixels.dim(0).value();
  jpeg.image_width = pixels.dim(1).value();
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, 100, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  const std::uint8_t exif[] = {'E',  'x',  'i', 'f', 0, 0, 'M', 'M', 0, 42,          0, 0, 0, 8, 0, 1,
                               0x01, 0x12, 0,   3,   0, 0, 0,   1,   0, orientation, 0, 0, 0, 0, 0, 0};
  jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
  for (const Tensor& line : unstack(pixels)) {
    auto* row = static_cast<unsigned char*>(line.data());
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  return bytes.substr(0, size);
}

Tensor noise(std::uint64_t seed) {
  return cast(Generator(seed).uniform({9, 12, 3}, 0, 256, DType::int64), DType::uint8);
}

struct Pictures : TemporaryFolder {
  Pictures() {
    for (const std::string name : {"cat", "dog"}) {
      std::filesystem::create_directory(*this / name);
      for (int i = 0; i < 3; ++i) write(name + '/' + std::to_string(i) + ".PNG", png_of(noise(i + name[0])));
      write(name + "/3.jpeg", jpeg_of(noise(name[1])));
      write(name + "/notes.txt", "not a picture");
    }
  }
};

}  // namespace

TEST_CASE("a PNG is read exactly, and a JPEG upright") {
  const TemporaryFolder folder;
  CHECK_SAME(vision::load_image(folder.write("a.png", png_of(noise(1)))), move_axis(noise(1), 2, 0));
  const Tensor ramp = cast(broadcast_to(reshape(arange(128), {8, 16, 1}), {8, 16, 3}), DType::uint8).clone();
  const Tensor stored = vision::load_image(folder.write("a.jpg", jpeg_of(ramp)));
  CHECK(amax(abs(cast(stored, DType::int32) - cast(move_axis(ramp, 2, 0), DType::int32))).item<int>() <= 2);
  CHECK_SAME(vision::load_image(folder.write("b.jpg", jpeg_of(ramp, 3))), flip(flip(stored, 1), 2));
  CHECK_SAME(vision::load_image(folder.write("c.jpg", jpeg_of(ramp, 6))), flip(swap_axes(stored, 1, 2), 2));
}

TEST_CASE("a damaged image is named, and no changed byte does harm") {
  const Pictures folder;
  for (const std::string& whole : {png_of(noise(1)), jpeg_of(noise(1), 6)}) {
    for (const std::size_t length : {std::size_t{0}, std::size_t{30}, whole.size() - 40}) {
      folder.write("dog/1.PNG", whole.substr(0, length));
      CHECK_FAILS(FileError, is_windows ? "dog\\1.PNG" : "dog/1.PNG",
                  train::Dataset::from_image_folder(folder / "").batch(8).epoch()[0]);
    }
    for (std::size_t at = 0; at < 64; ++at) {
      std::string bytes = whole;
      bytes[at] = '\xff';
      try {
        CHECK(vision::load_image(folder.write("cat/changed.jpg", bytes)).count() == noise(1).count());
      } catch (const FileError& error) {
        CHECK(contains(error.what(), "changed.jpg"));
      }
    }
    folder.write("cat/changed.jpg", whole);
  }
}

TEST_CASE("training on augmented images resumes bit for bit, with any number of threads") {
  const Pictures pictures;
  const TemporaryFolder folder;
  const train::Dataset data =
      train::Dataset::from_image_folder(
          pictures / "", {vision::random_resized_crop(4), vision::random_flip(), vision::normalize()})
          .shuffle(1)
          .batch(3);
  CHECK(data.classes() == std::vector<std::string>{"cat", "dog"});
  const auto trained = [&](int threads, const std::string& from) {
    seed_random(threads);
    nn::SequentialCell net(nn::Flatten(), nn::Dense(48, 2));
    train::Model model(net, nn::CrossEntropyLoss(), optim::RMSProp(net.trainable_params()));
    if (!from.empty()) model.resume(folder / from);
    model.train(3, data.prefetch(threads),
                {.callbacks = {train::ModelCheckpoint(folder / (from + "out"), {.keep_checkpoint_max = 99}),
                               train::WeightAveraging()}});
    return net.trainable_params()[0].clone();
  };
  const Tensor unbroken = trained(2, "");
  std::filesystem::rename(folder / "out/CKP-2_1.safetensors", folder / "middle.safetensors");
  CHECK_SAME(trained(0, "middle.safetensors"), unbroken);
}

TEST_CASE("enginectl trains on a folder of images") {
  const Pictures pictures;
  const TemporaryFolder folder;
  nn::SequentialCell net(nn::Flatten(), nn::Dense(48, 2));
  save(trace([&](const Tensor& x) { return net(x); }, {{"x", {DType::float32, {Dim("batch"), 3, 4, 4}}}}),
       folder / "net.onnx");
  const Finished run = enginectl({"train",
                                  folder / "net.onnx",
                                  "--data",
                                  pictures / "",
                                  "--validation",
                                  pictures / "",
                                  "--loss",
                                  "cross_entropy",
                                  "--optimizer",
                                  "rmsprop",
                                  "--lr",
                                  "0.01",
                                  "--epochs",
                                  "30",
                                  "--batch-size",
                                  "8",
                                  "--metric",
                                  "f1",
                                  "--label-smoothing",
                                  "0.1",
                                  "--early-stop",
                                  "3",
                                  "--monitor",
                                  "f1",
                                  "--save",
                                  folder / "net.mindir"});
  INFO(run.out, run.err);
  CHECK(run.status == 0);
  CHECK(contains(run.out, "validation f1 "));
  CHECK(contains(run.err, "stopped early"));
  CHECK(load(folder / "net.mindir").weights().size() == 2);
}
#endif
